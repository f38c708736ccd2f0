"""`calibrate --int8`: sets items aside, quantises on some of them, and tries the result on the others."""
