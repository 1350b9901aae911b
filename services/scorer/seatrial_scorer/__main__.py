from seatrial_scorer.app import main

main()
