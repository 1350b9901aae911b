from seatrial_stress_checker.app import main

main()
