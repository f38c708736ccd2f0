"""Results of an int8 trunk are explained with that trunk."""

import pytest

import mcdcli

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def test_explaining_needs_the_policys_trunk(study):
    mcdcli.score(study.model, sorted(study.images.iterdir())[:3], study.policy, output="r.csv", spot_check=1)
    with pytest.raises(mcdcli.UsageError, match="int8 trunk"):
        mcdcli.report("r.csv", "r.html", images=study.images, explain=study.model)
    summary = mcdcli.report("r.csv", "r.html", study.policy, images=study.images, explain=study.model)
    assert "Explained 3 of 3 items." in summary
