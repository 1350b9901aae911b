from seatrial_deployment_manager.app import main

main()
