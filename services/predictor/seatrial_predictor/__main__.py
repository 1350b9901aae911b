from seatrial_predictor.app import main

main()
