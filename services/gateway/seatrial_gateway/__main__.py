from seatrial_gateway.app import main

main()
