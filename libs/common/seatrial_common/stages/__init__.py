"""What makes a function a stage: waiting, attempts and outcomes."""
