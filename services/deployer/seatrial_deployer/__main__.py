from seatrial_deployer.app import main

main()
