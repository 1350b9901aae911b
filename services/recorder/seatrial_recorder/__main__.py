from seatrial_recorder.app import main

main()
