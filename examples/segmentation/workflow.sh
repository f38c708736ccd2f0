#!/bin/sh
# From pictures to a reviewed queue, in the folder that train.py filled:  workflow.sh FOLDER [MAX_ERROR]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?give the folder that train.py filled}"
max_error=${2:-0.1}
step() { printf '\n== %s\n' "$1" >&2; }

step "1. Score the test pictures, with the default threshold"
mcdcli score unet.pt test/images -o first_scores.csv

step "2. How good are the outlines, and does dice_spread find the bad ones?"
mcdcli evaluate unet.pt test/images --labels test/masks --html evaluation.html

step "3. Choose the threshold, on other pictures"
mcdcli calibrate unet.pt calibration/images --labels calibration/masks --max-error "$max_error" -o policy.toml

step "4. A day's work, with maps, and with a random third picked for a spot check"
mcdcli score unet.pt test/images --config policy.toml --spot-check 0.33 --maps maps -o results.csv

step "5. The queue for a human"
mcdcli report results.csv --images test/images --maps maps --config policy.toml -o review.html

step "6. Nobody reviews in a script, so verdicts derived from the true masks stand in for the page's download"
python "$here/stand_in_review.py" .

step "7. What is left in the queue"
mcdcli report results.csv --images test/images --maps maps --reviewed reviewed.csv -o remaining.html

step "8. Is the promise still true?"
mcdcli audit results.csv --labels reviewed.csv --config policy.toml
