"""An engine that needs no server and no compiler."""
