import io
import json
import shutil

import pandas as pd
import pytest
import xarray as xr

import salto

INJECTION_NAMES = ["<script>document.title='run'</script>", "=1+1", "[bold]$\\oops$\x1b[31m"]


def test_run_trains_inverts_and_reports(run_command, tmp_path):
    status, output, _ = run_command(
        "run --system reaction-diffusion --set dimensions=1 --set n=32 --trajectories 48 --out out"
    )
    assert status == 0 and all(word in output for word in ("truth", "lifted", "linear", "solver", "cost"))
    estimate, truth = (pd.read_csv(tmp_path / "out" / name) for name in ("sources.csv", "simulated-sources.csv"))
    assert estimate[["x", "intensity"]].to_numpy() == pytest.approx(truth[["x", "intensity"]].to_numpy(), abs=0.05)
    assert (tmp_path / "out" / "report.html").read_text().count("<img") == 3
    assert salto.load(tmp_path / "out" / "model.salto").system.grid.shape == (32,)


def test_run_simulates_its_event_within_the_prior(run_command, tmp_path):
    training = "--system reaction-diffusion --set dimensions=1 --set n=32 --trajectories 48"
    assert run_command(f"run {training} --prior x=1:2 --release=0.02:0.1 --figures 0 --out out")[0] == 0
    truth = pd.read_csv(tmp_path / "out" / "simulated-sources.csv")
    assert 1 < truth["x"][0] < 2 and 0.02 < truth["release_time"][0] < 0.1
    assert pd.read_csv(tmp_path / "out" / "sources.csv")["x"][0] == pytest.approx(truth["x"][0], abs=0.05)


def test_predictions_are_readings_and_estimates_are_sources(run_command):
    status, output, _ = run_command("predict model --sensors sensors.csv --sources events.csv")
    predicted = pd.read_csv(io.StringIO(output))
    assert status == 0 and list(predicted) == ["case", "sensor", "x", "y", "t", "value", "anomaly", "model_error"]
    predicted.drop(columns=["x", "y"]).to_csv("predicted.csv", index=False)
    summary = json.loads(
        run_command("invert model --readings predicted.csv --sensors sensors.csv --out out --json --figures 0")[1]
    )
    assert [case["verdict"] for case in summary["cases"]] == ["found", "found"] and summary["format"] == 1
    assert run_command("predict model --sensors sensors.csv --sources out/sources.csv --out round-trip.csv")[0] == 0
    assert pd.read_csv("round-trip.csv")["value"].to_numpy() == pytest.approx(predicted["value"].to_numpy(), abs=1e-3)


def test_sample_writes_a_posterior_that_arviz_reads(run_command, tmp_path):
    assert run_command("sample model --readings readings.csv --out out --figures 0")[0] == 0
    arviz = pytest.importorskip("arviz")
    table = arviz.summary(arviz.from_netcdf("out/posterior.nc"), round_to="none")
    assert (table["ess_bulk"] >= 1000).all() and (table["r_hat"] <= 1.01).all()
    assert table["mean"].tolist() == pytest.approx([2, 3, 1], abs=0.03)
    assert run_command("invert model --readings readings.csv --out out --figures 0")[0] == 0
    assert not (tmp_path / "out" / "posterior.nc").exists()


def test_place_and_evaluate(run_command, tmp_path):
    assert run_command("place model --count 4 --region y=0:3 --region x=1:3 --out placed.csv")[0] == 0
    assert salto.read_sensors("placed.csv")["y"].between(0, 3).sum() == 4
    assert (tmp_path / "placed-blind-zones.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "existing.csv").write_text("Name;east;y;t\nmine;4,5;5;1\n")
    arguments = (
        "--sensors existing.csv --rename x=east --rename sensor=Name --time 0.5 --time 1.5 --out extended.csv --json"
    )
    errors = [
        json.loads(run_command(f"place model --count {count} {arguments}")[1])["position_error"] for count in (0, 2)
    ]
    assert errors[1] < errors[0] / 2 and pd.read_csv("extended.csv")["x"].tolist()[0] == 4.5
    rows = json.loads(run_command("evaluate model --cases 5 --json")[1])
    assert len(rows) == 6 and all(row["lifted_error"] < row["linear_error"] / 10 for row in rows)


@pytest.mark.parametrize(
    ("command_line", "expected_status", "message"),
    [
        ("invert absent --readings readings.csv --out out", 1, "no model file absent"),
        ("invert readings.csv --readings readings.csv --out out", 1, "not a SALTO model"),
        ("invert model --readings absent.csv --out out", 1, "absent.csv"),
        ("invert model --readings sensors.csv --out out", 1, "sensors.csv"),
        ("invert model --readings readings.csv --out model", 1, "is a file"),
        ("invert model --readings readings.csv --out out --prior x=1:2:3", 2, "LOW:HIGH"),
        ("predict model --sensors sensors.csv --sources events.csv --out events.csv", 1, "one of the inputs"),
        ("predict model --sensors sensors.csv --sources events.csv --out model/below", 1, "Cannot write model/below"),
        ("predict model --sensors sensors.csv --sources strong.csv", 1, "strong.csv, row 3: intensity = 9 is outside"),
        ("predict model --sensors sensors.csv --sources strong.csv", 1, "--set max_intensity"),
        ("run --system burgers --readings absent.csv", 1, "absent.csv"),
        ("run --system burgers --method magic", 1, "--method magic: there is no such method"),
        ("train --system burgers --set n --out new", 2, "KEY=VALUE"),
        ("place model --count 3 --region z=0:1 --out placed.csv", 1, "coordinates are x, y"),
        ("evaluate model --cases 0", 1, "--cases 0: must be from 1 to 5,000"),
    ],
)
def test_invalid_input_prints_one_message_and_writes_nothing(
    run_command, tmp_path, command_line, expected_status, message
):
    (tmp_path / "strong.csv").write_text("x,y,intensity\n1,1,1\n1,1,9\n")
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, output, errors = run_command(command_line)
    assert status == expected_status and not output and message in errors and len(errors.splitlines()) == 1
    assert original_files == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("name", "command_line"),
    [
        ("sources.csv", "invert model --readings readings.csv --out ."),
        ("model.salto", "run --system burgers --out ."),
        ("simulated-readings.csv", "run --system burgers --out ."),
    ],
)
def test_results_never_overwrite_a_user_file(run_command, tmp_path, name, command_line):
    (tmp_path / name).write_text("mine")
    assert f"Cannot overwrite {name}" in run_command(command_line)[2]
    assert (tmp_path / name).read_text() == "mine"


def test_an_interrupted_command_leaves_earlier_results_intact(run_command, tmp_path, monkeypatch):
    run_command("invert model --readings readings.csv --out out --figures 0")
    original_files = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(xr.DataTree, "to_netcdf", raise_interrupt)
    assert run_command("sample model --readings readings.csv --out out --figures 0 --samples 100")[0] == 130
    assert original_files == {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}


@pytest.fixture
def injection_files(run_command, small_model, sensor_table, simulate_readings):
    sensors = pd.concat([sensor_table.assign(t=sensor_table["t"] * factor) for factor in (1, 0.9)])
    sensors["sensor"] = sensors["sensor"].replace(dict(zip(["s0", "s1", "s2"], INJECTION_NAMES, strict=True)))
    sensors.to_csv("sensors.csv", index=False)
    simulate_readings(small_model, sensors, {name: [(2, 3, 1)] for name in INJECTION_NAMES}).to_csv(
        "readings.csv", index=False
    )


def test_names_are_escaped_in_tables_and_the_terminal(run_command, injection_files):
    status, output, _ = run_command("sample model --readings readings.csv --out out --samples 100 --figures 0")
    assert status == 0 and "[bold]$\\oops$\\x1b[31m" in output and "\x1b" not in output
    assert pd.read_csv("out/sources.csv")["case"][1] == pd.read_csv("out/modes.csv")["case"][1] == "'=1+1"
    run_command("predict model --sensors sensors.csv --sources out/sources.csv --out round-trip.csv")
    assert "'=1+1" in pd.read_csv("round-trip.csv")["sensor"].tolist()
    round_trip = salto.read_readings("round-trip.csv")
    assert round_trip["case"].unique().tolist() == round_trip["sensor"].unique()[:3].tolist() == INJECTION_NAMES
    with xr.open_datatree("out/posterior.nc") as tree:
        assert tree.posterior["case"].to_numpy().tolist() == INJECTION_NAMES


def test_the_report_shows_names_as_text_in_a_real_browser(run_command, injection_files, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    run_command("sample model --readings readings.csv --out out --samples 100 --figures 1")
    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=chromium).new_page(bypass_csp=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "out" / "report.html").as_uri())
        assert page.title() == "SALTO report: reaction-diffusion" and page.locator("script").count() == 0
        assert page.locator("td").first.inner_text() == INJECTION_NAMES[0]
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 7 and min(widths) > 300
    assert all(url.startswith(("file:", "data:")) for url in requests)
