"""An inference engine that runs in the predictor's process, and needs no server or installed compiler."""
