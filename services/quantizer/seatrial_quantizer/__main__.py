from seatrial_quantizer.app import main

main()
