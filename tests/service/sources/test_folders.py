import gzip

import pytest

from mts_torch.errors import InputError
from mts_torch.service.sources import folder
from mts_torch.service.sources.folder_lab import FolderLab
from mts_torch.service.sources.folder_tags import FolderTags
from tests.service.sources.plants import export, fitted_needs, given, listed, utc

TAGS, LAB, START = "time,Feed (t/h),heat\n", "time,purity\n", utc("09:00")


def rows(header, *lines):
    """Only tables that are like the training data's can have dates that need its order of day and month."""
    date = "01/03/2024" if header.startswith((TAGS[:9], LAB)) else "2024-03-01"
    return header + "".join(f"{date} {line}\n" for line in lines)


@pytest.fixture
def tags(tmp_path):
    return FolderTags(tmp_path, fitted_needs(), "UTC")


@pytest.fixture
def lab(tmp_path):
    return FolderLab(tmp_path, fitted_needs(), "UTC")


def test_exports_are_read_as_at_the_fit_in_the_sites_zone_and_once(tmp_path, monkeypatch):
    tags, reads, read = FolderTags(tmp_path, fitted_needs(), "Europe/Berlin"), [], folder.read
    monkeypatch.setattr(folder, "read", lambda path, **options: reads.append(path.name) or read(path, **options))
    export(tmp_path / "a.csv", rows(TAGS, "11:00,1,", "11:01,3,4", "11:02,5,6"))
    assert given(tags.read(START, utc("10:01"))) == {("10:00", "feed"): 1, ("10:01", "feed"): 3, ("10:01", "heat"): 4}
    (tmp_path / "a.csv").unlink()
    export(tmp_path / "b.csv", rows(TAGS, "11:00,1,2", "11:01,3,4"))
    assert given(tags.read(START, utc("10:02"))) == {("10:00", "heat"): 2, ("10:02", "feed"): 5, ("10:02", "heat"): 6}
    assert not len(tags.read(START, utc("10:03")))
    assert reads == ["a.csv", "b.csv"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_that_is_cut_short_is_left_out_until_it_is_whole(tmp_path, tags, encoding):
    export(tmp_path / "a.csv", rows(TAGS, "10:00,1,2"), encoding=encoding)
    tags.read(START, utc("10:00"))
    text = rows(TAGS, "10:00,1,2", "10:01,3,4", "10:02,5,67.8")
    export(tmp_path / "a.csv", text[:-4], encoding=encoding)
    assert given(tags.read(START, utc("10:02"))) == {("10:01", "feed"): 3, ("10:01", "heat"): 4}
    assert "middle of a line" in tags.faults()["a.csv"]
    export(tmp_path / "a.csv", text, encoding=encoding)
    assert given(tags.read(START, utc("10:02"))) == {("10:02", "feed"): 5, ("10:02", "heat"): 67.8}
    assert not tags.faults()


def test_a_last_line_that_never_gets_a_line_break_counts_once_the_file_rests(tmp_path, tags, monkeypatch):
    monkeypatch.setattr(folder, "FINISHED", 10**12)
    export(tmp_path / "a.csv", rows(TAGS, "10:00,1,2", "10:01,3,4")[:-1])
    assert len(tags.read(START, utc("10:02"))) == 1
    export(tmp_path / "a.csv", rows(TAGS, "10:00,1,2", "10:01,3,4")[:-1], age=2000)
    assert given(tags.read(START, utc("10:02"))) == {("10:01", "feed"): 3, ("10:01", "heat"): 4}


def test_bad_files_are_shown_and_stop_no_others(tmp_path, tags, caplog):
    for name in (".a.csv", "~$a.csv", "a.csv.part", "a.TMP"):
        export(tmp_path / name, rows(TAGS, "10:01,9,9"))
    export(tmp_path / "unit.csv", rows(TAGS.replace("t/h", "kg/h"), "10:02,9,9"))
    export(tmp_path / "empty.csv", TAGS)
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(rows(TAGS, "10:03,9,9").encode())[:-9])
    export(tmp_path / "good.csv", rows(TAGS, "10:00,1,2"))
    assert given(tags.read(START, utc("10:05"))) == {("10:00", "feed"): 1, ("10:00", "heat"): 2}
    assert tags.faults().keys() == {"unit.csv", "cut.csv.gz"}
    assert f"{tmp_path / 'cut.csv.gz'} is damaged or cut short" in caplog.text
    (tmp_path / "unit.csv").unlink()
    tags.read(START, utc("10:05"))
    assert tags.faults().keys() == {"cut.csv.gz"}


def test_a_file_within_the_repeated_autumn_hour_is_in_the_run_in_which_it_came(tmp_path):
    tags, since = FolderTags(tmp_path, fitted_needs(), "Europe/Berlin"), utc("2024-10-27 00:00")
    for hour in (0, 1):
        export(tmp_path / f"{hour}.csv", f"{TAGS}27/10/2024 02:30,{hour},2\n")
        assert given(tags.read(since, utc(f"2024-10-27 0{hour}:31")))[f"0{hour}:30", "feed"] == hour


def test_check_names_what_is_wrong_and_takes_nothing(tmp_path, tags, lab):
    with pytest.raises(InputError, match="exprots cannot be read"):
        FolderTags(tmp_path / "exprots", fitted_needs(), "UTC").check()
    export(tmp_path / "readme.txt", "The historian writes here.\n")
    assert "no exports yet" in tags.check()[0]
    assert "no results of 'purity'" in lab.check()[0]
    export(tmp_path / "a.csv", "when,feed\n01/03/2024 10:00,1\n")
    with pytest.raises(InputError, match=r"a\.csv, such as .* month first\. Export it as the training data was\.$"):
        tags.check()
    export(tmp_path / "a.csv", rows("time,feed\n", "10:00,1"))
    with pytest.raises(InputError, match="no tag 'heat'"):
        tags.check()
    export(tmp_path / "a.csv", rows(TAGS, "10:00,1,2"))
    export(tmp_path / "lab.csv", rows(LAB, "10:00,7"))
    assert "1 recent rows of 2 tags, the latest at 2024-03-01 10:00" in tags.check()[0]
    assert "1 results of purity" in lab.check()[0]
    assert (len(tags.read(START, utc("10:00"))), listed(lab.read(START))) == (1, [("10:00", 7)])


@pytest.mark.parametrize("restarts", [False, True])
def test_only_a_result_that_its_file_drops_from_within_its_span_is_voided(tmp_path, lab, restarts):
    export(tmp_path / "old.csv", rows(LAB, "11:30,9"), age=90)
    export(tmp_path / "lab.csv", rows(LAB, "10:00,1", "11:00,2", "12:00,3", "13:00,4"))
    before = lab.read(START).rows
    (tmp_path / "old.csv").unlink()
    export(tmp_path / "lab.csv", rows(LAB, "11:00,2", "13:00,4"), age=30)
    listing = (FolderLab(tmp_path, fitted_needs(), "UTC") if restarts else lab).read(START)
    assert [
        row.value for row in before if row[:3] not in [own[:3] for own in listing.rows] and listing.covers(row)
    ] == [3]


def test_a_lab_file_that_is_being_written_voids_nothing(tmp_path, lab, monkeypatch):
    export(tmp_path / "lab.csv", rows(LAB, "10:00,1", "12:00,3", "11:00,2.5"))
    before = listed(lab.read(START))
    export(tmp_path / "lab.csv", rows(LAB, "10:00,1", "12:00,3"), age=-60)
    assert listed(lab.read(START)) == before
    export(tmp_path / "lab.csv", rows(LAB, "10:00,1", "12:00,3", "11:00,2.5")[:-3])
    assert listed(lab.read(START)) == before
    assert "middle of a line" in lab.faults()["lab.csv"]


def test_a_later_export_corrects_and_cancels_also_after_it_is_removed(tmp_path, lab):
    header = "sampled,purity,status\n"
    export(tmp_path / "b.csv", rows(header, "10:00,1,approved", "11:00,2,approved", "12:00,3,approved"), age=90)
    before = lab.read(START).rows
    export(tmp_path / "a.csv", rows(header, "10:00,1.5,approved", "10:00,1.6,approved", "11:00,2,cancelled"))
    for _ in range(2):
        listing = lab.read(START)
        assert listed(listing) == [("10:00", 1.5), ("10:00", 1.6), ("12:00", 3)]
        assert all(map(listing.covers, before))
        (tmp_path / "a.csv").unlink(missing_ok=True)


def test_a_later_reported_time_counts_before_a_later_export(tmp_path, lab):
    header = "sampled,reported,purity\n"
    export(tmp_path / "a.csv", rows(header, "10:00,2024-03-01 11:00,1", "10:00,2024-03-01 12:00,2"), age=90)
    export(tmp_path / "b.csv", rows(header, "10:00,2024-03-01 11:00,1"))
    assert [(row.value, row.reported) for row in lab.read(START).rows] == [(2, utc("12:00"))]


def test_one_table_with_a_held_lab_column_that_is_written_anew_for_each_row(tmp_path):
    tags, lab = FolderTags(tmp_path, fitted_needs(True), "UTC"), FolderLab(tmp_path, fitted_needs(True), "UTC")
    for minute, purity in enumerate([5, 5, 6, 6, 6, 7]):
        export(tmp_path / "now.csv", rows(f"{TAGS[:-1]},purity\n", f"10:0{minute},1,2,{purity}"), age=60 - minute)
        assert len(given(tags.read(START, utc(f"10:0{minute}")))) == 2
        listing = lab.read(START)
    assert listed(listing) == [("09:32", 6), ("09:35", 7)]
    assert [row.reported for row in listing.rows] == [utc("10:02"), utc("10:05")]
