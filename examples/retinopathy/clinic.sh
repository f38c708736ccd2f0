#!/bin/sh
# From a general model to a reviewed queue, in the folder that prepare.py filled:
#     clinic.sh FOLDER [REFER_RATE [SET_ASIDE]]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?give the folder that prepare.py filled}"
refer_rate=${2:-0.3}
set_aside=${3:-0.3}
step() { printf '\n== %s\n' "$1" >&2; }

step "1. Teach the model the five grades. Its own centre crop would cut off the sides of the retina"
mcdcli adapt resnet18 graded --labels graded.csv --resize stretch --set-aside "$set_aside" \
    --classes none,mild,moderate,severe,proliferative --positive moderate,severe,proliferative -o retinopathy.onnx

step "2. What can be promised at each workload? This is judged on the photographs that adapt set aside"
mcdcli calibrate retinopathy.onnx graded -T auto --labels graded.csv --novelty 0.05

step "3. Write the policy of one row"
mcdcli calibrate retinopathy.onnx graded -T auto --labels graded.csv --novelty 0.05 \
    --refer-rate "$refer_rate" -o policy.toml

step "4. Test it. Is the model fit, and does the uncertainty find its mistakes, and pictures that are no retina?"
mcdcli evaluate retinopathy.onnx test -T auto --labels test.csv --ood not_retina --html evaluation.html

step "5. A day's work: the test photographs, and pictures that strayed in"
mcdcli score retinopathy.onnx test not_retina --config policy.toml --per-pass -o results.csv

step "6. The queue for a human. Nobody reviews in a script, so IDRiD's own grades stand in for the page's download"
mcdcli report results.csv --images . --config policy.toml -o review.html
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
