import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pytest
import xarray as xr

import longclust as lc
from longclust.io.atomic import replace_atomically
from longclust.io.outputs import OutputFiles

FORMAT_1_DIRECTORY = Path(__file__).with_name("version1")
EXPECTED = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_format_1_files_reproduce_recorded_predictions(name):
    """These files are frozen: they represent those that users have saved."""
    result = lc.load(FORMAT_1_DIRECTORY / f"{name}.nc")
    expected = EXPECTED["files"][name]
    new_data = lc.as_trajectories(np.array(EXPECTED["new"], float), time=EXPECTED["times"])
    predicted = result.predict(new_data.assign_coords(variable=["pain", "función"]))
    assert predicted["labels"].values.tolist() == expected["labels"]
    assert predicted["atypical"].values.tolist() == expected["atypical"]
    np.testing.assert_allclose(predicted["probabilities"], expected["probabilities"], atol=1e-7)
    assert f"{expected['size']}" in result.summary()


def test_format_1_file_with_data_keeps_its_subjects():
    result = lc.load(FORMAT_1_DIRECTORY / "whole.nc")
    table = result.to_dataframe()
    assert table.index[[0, -1]].tolist() == ["Žofia 00", "Žofia 59"]
    assert table["cluster"].tolist() == result.predict(result.data)["labels"].values.tolist()
    assert result.names == ("früh", 1)
    assert result.select(3).sizes.sum() == 60
    assert str(result.data["enrolled"].to_index().tz) == "Europe/Berlin"
    assert result.data["stage"].to_index().categories.tolist() == ["II", "I"]


@pytest.fixture
def path(result, tmp_path):
    lc.save(result, tmp_path / "result.nc")
    return tmp_path / "result.nc"


def test_a_newer_file_asks_for_an_upgrade(path):
    with h5netcdf.File(path, "a") as file:
        file.attrs["longclust_format"] = 3
    with pytest.raises(lc.InputError, match=r"format 3.*Upgrade"):
        lc.load(path)


def test_foreign_files_are_rejected(tmp_path):
    xr.Dataset({"x": ("n", [1])}).to_netcdf(tmp_path / "other.nc")
    (tmp_path / "table.nc").write_text("id,y\n1,2\n")
    (tmp_path / "empty.nc").touch()
    for name in ("other.nc", "table.nc", "empty.nc"):
        with pytest.raises(lc.InputError, match="not a saved result"):
            lc.load(tmp_path / name)
    with pytest.raises(lc.InputError, match="no file"):
        lc.load(tmp_path / "absent.nc")


def test_corruption_is_detected_or_harmless(path, result):
    content = path.read_bytes()
    n_rejected = 0
    for offset in np.linspace(0, len(content) - 1, 25).astype(int):
        corrupted = bytearray(content)
        corrupted[offset] ^= 0x10
        path.write_bytes(corrupted)
        try:
            loaded = lc.load(path)
        except lc.InputError:
            n_rejected += 1
        else:
            xr.testing.assert_identical(loaded.dataset, result.dataset)
            xr.testing.assert_identical(loaded.probabilities, result.probabilities)
    assert n_rejected > 10
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(lc.InputError, match="damaged"):
        lc.load(path)


def test_a_failed_save_leaves_the_earlier_file(path, result):
    original_bytes = path.read_bytes()
    data = result.data.assign_coords(unsupported=("subject", [object()] * 60))
    with pytest.raises(lc.InputError, match=r"In unsupported:.*cannot be saved"):
        lc.save(lc.cluster(data, 2, correlation=None), path)
    assert path.read_bytes() == original_bytes
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_killed_writer_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a.txt").write_text("earlier")
    script = (
        f"import os, signal\nfrom {replace_atomically.__module__} import "
        f"{replace_atomically.__name__} as replace\nwith replace('a.txt') as path: "
        "path.write_text('ha'); os.kill(os.getpid(), signal.SIGKILL)"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert process.returncode == -signal.SIGKILL
    assert (tmp_path / "a.txt").read_text() == "earlier"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (tmp_path / "a.txt").touch(0o600)
    (tmp_path / "link.txt").symlink_to("a.txt")
    with replace_atomically(tmp_path / "link.txt") as temporary_path:
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
        temporary_path.write_text("new")
    assert (tmp_path / "a.txt").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "a.txt").stat().st_mode) == 0o600


def test_directory_is_not_replaced(result, tmp_path):
    with pytest.raises(lc.InputError, match="directory"):
        lc.save(result, tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("size_fraction", [0, 0.1, 0.5, 0.99])
def test_a_full_disk_is_an_error_that_leaves_the_earlier_file(path, result, size_fraction):
    import resource

    original_bytes = path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(lc.InputError, match=r"Cannot write .*too large"):
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (int(size_fraction * len(original_bytes)), limits[1])
        )
        try:
            lc.save(result, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == original_bytes
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture
def default_sigint_handler():
    """A process that a shell starts in the background inherits SIG_IGN for SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
def test_sigint_aborts_write_even_if_suppressed(path):
    original_bytes = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        temporary_path.write_text("new")
    assert path.read_bytes() == original_bytes
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("locked_name", ["a.csv", "b.csv", "stale.csv"])
def test_output_directory_never_mixes_two_runs(tmp_path, monkeypatch, locked_name):
    original_files = dict.fromkeys(["a.csv", "b.csv", "stale.csv"], "earlier")
    for name, text in original_files.items():
        (tmp_path / name).write_text(text)

    def write_outputs():
        with OutputFiles(
            tmp_path, [*original_files, "new.csv"], [], overwrite=True
        ).stage_files() as get_path:
            for name in ("new.csv", "a.csv", "b.csv"):
                get_path(name).write_text("later")

    def read_files():
        return {path.name: path.read_text() for path in tmp_path.iterdir()}

    def move_unless_locked(source, target):
        if locked_name in (source.name, target.name):  # as on Windows, for a file open in Excel
            raise PermissionError(13, "Permission denied")
        os.replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", move_unless_locked)
        patch.setattr(Path, "replace", move_unless_locked)
        with pytest.raises(lc.InputError, match=f"{locked_name}.*close it"):
            write_outputs()
    assert read_files() == original_files
    write_outputs()
    assert read_files() == dict.fromkeys(["new.csv", "a.csv", "b.csv"], "later")


def rewrite_header(path, edit_parts):
    """Edit the list of parts in a file's header."""
    with h5py.File(path, "a") as file:
        header = json.loads(file["longclust/header"][...].tobytes())
        edit_parts({part["kind"]: part for part in header["parts"]})
        del file["longclust/header"]
        file["longclust/header"] = np.frombuffer(json.dumps(header).encode(), "S1")


def test_a_field_that_a_file_lacks_takes_its_default(path, result):
    rewrite_header(path, lambda parts: parts["Options"]["fields"].pop("min_visits"))
    assert lc.load(path).options == result.options


@pytest.mark.parametrize(
    "edit_parts",
    [
        lambda parts: parts["Options"]["fields"].update(from_the_future=1),
        lambda parts: parts["Options"].update(kind="Future"),
        lambda parts: parts["Options"].update(kind="Path", fields={}),
        lambda parts: parts["Options"].update(kind="PartEncoder", fields={"writer": None}),
    ],
)
def test_only_known_parts_and_fields_are_built(path, edit_parts):
    rewrite_header(path, edit_parts)
    with pytest.raises(lc.InputError, match=r"does not know.*Upgrade"):
        lc.load(path)
