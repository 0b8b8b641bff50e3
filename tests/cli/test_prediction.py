import numpy as np
import pandas as pd

import longclust as lc

NEW_FILE = "new.csv --subject id --time week"


def test_predict_writes_risks_and_curves_at_several_times(run_command, study_frame):
    data = lc.read("study.csv", subject="id", time="week", variables="pain")
    data = data.assign_coords(end=("subject", 9.0 + np.arange(40)), died=("subject", [0, 1] * 20))
    result = lc.cluster(data, 2, means="polynomial", degree=1, correlation="exchangeable", n_init=1)
    survival = lc.survival(result, lc.Event("end", "died"))
    lc.save(survival, "survival.nc", data=False)
    lc.save(result, "model.nc", data=False)
    study_frame[(study_frame["id"] == "s01") & (study_frame["week"] < 4)].to_csv(
        "new.csv", index=False
    )
    new = data.sel(subject=["s01"], time=[0, 2])

    output = run_command(f"predict survival.nc {NEW_FILE} --horizon 20,30 -o risks.csv").stdout
    table = pd.read_csv("risks.csv", index_col=["id", "horizon"])
    np.testing.assert_allclose(table, survival.risk(new, [20, 30]), rtol=1e-5)
    assert "event: died" in output and f"({table['low'].iloc[1]:.1%} to " in output

    run_command(f"predict model.nc {NEW_FILE} --times 2,10 -o curves.csv")
    table = pd.read_csv("curves.csv", index_col=["id", "week", "variable"])
    expected = result.predict_trajectories(new, [2, 10])[["mean", "low", "high"]].to_dataarray("x")
    np.testing.assert_allclose(table, expected.squeeze().T, rtol=1e-5)
    assert "--times" in run_command("predict survival.nc new.csv --horizon 20 --times 2").stderr
