from seatrial_profiler.app import main

main()
