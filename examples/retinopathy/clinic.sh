#!/bin/sh
# From photographs to a reviewed queue, in the folder that train.py filled:  clinic.sh FOLDER [MAX_MISS]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?give the folder that train.py filled}"
max_miss=${2:-0.15}
step() { printf '\n== %s\n' "$1" >&2; }

step "1. Score the test photographs, here from the TorchScript file and with the default thresholds"
mcdcli score retinopathy.pt test -T auto -o first_scores.csv

step "2. Does the uncertainty find this model's mistakes, and pictures that are no retina?"
mcdcli evaluate retinopathy.onnx test -T auto --labels test.csv --ood not_retina --html evaluation.html

step "3. Choose the threshold, on photographs that are in neither the training nor the test set"
mcdcli calibrate retinopathy.onnx calibration -T auto --labels calibration.csv \
    --max-miss "$max_miss" --novelty 0.05 -o policy.toml

step "4. A day's work: the test photographs, and pictures that strayed in"
mcdcli score retinopathy.onnx test not_retina --config policy.toml --per-pass -o results.csv

step "5. The queue for a human"
mcdcli report results.csv --images . --config policy.toml -o review.html

step "6. Nobody reviews in a script, so IDRiD's own grades stand in for the page's download"
python "$here/stand_in_review.py" .

step "7. What is left in the queue"
mcdcli report results.csv --images . --config policy.toml --reviewed reviewed.csv -o remaining.html

step "8. A camera out of focus: the test photographs, blurred. First by the default thresholds, then by the policy"
mcdcli score retinopathy.onnx blurred -T auto -o blurred_default.csv
mcdcli score retinopathy.onnx blurred --config policy.toml -o blurred_policy.csv

step "9. Nobody has seen what was let through. A spot check puts a random third of all photographs into the queue"
mcdcli score retinopathy.onnx test --id-root . --config policy.toml --spot-check 0.33 -o spot_checked.csv
mcdcli report spot_checked.csv --images . --config policy.toml -o spot_checks.html
python "$here/stand_in_review.py" . --results spot_checked.csv --download spot_reviewed.csv --quiet

step "10. Is the promise still true? On the spot checks"
mcdcli audit spot_checked.csv --labels spot_reviewed.csv --config policy.toml

step "11. And on all of IDRiD's grades, which a clinic would not have"
mcdcli audit spot_checked.csv --labels test.csv --config policy.toml
