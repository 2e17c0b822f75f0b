"""The tables of the audit database. A change to them raises `SCHEMA`, and must still open the earlier ones."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, MetaData, Table, Text, TypeDecorator

SCHEMA = 1


class Whole(TypeDecorator[int]):
    """SQLite would store a NumPy integer as bytes."""

    impl = BigInteger().with_variant(Integer, "sqlite")
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> int | None:
        return None if value is None else int(value)


class Number(TypeDecorator[float]):
    """NaN is stored as NULL."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> float | None:
        return None if value is None or value != value else float(value)


class Words(TypeDecorator[str]):
    """A character that a database refuses would keep every later record waiting behind its own."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return None if value is None else value.encode(errors="replace").decode().replace("\0", "?")


metadata = MetaData()

facts = Table("mts_facts", metadata, Column("name", Words, primary_key=True), Column("value", Words))

estimates = Table(
    "mts_estimates",
    metadata,
    Column("target", Words, primary_key=True),
    Column("time", Whole, primary_key=True),
    Column("estimate", Number),
    Column("lower", Number),
    Column("upper", Number),
    Column("status", Words),
    Column("reason", Words),
    Column("off_spec", Number),
    Column("issued", Whole),
    sqlite_with_rowid=False,
)

tag_lists = Table("mts_tag_lists", metadata, Column("digest", Words, primary_key=True), Column("names", Words))

steps = Table(
    "mts_steps",
    metadata,
    Column("number", Whole, primary_key=True, autoincrement=False),
    Column("last_time", Whole, index=True),  # NULL without rows
    Column("dated_back", Boolean),
    Column("tag_list", Words),
    Column("readings", LargeBinary),
)

results = Table(
    "mts_results",
    metadata,
    Column("step", Whole, primary_key=True),
    Column("position", Whole, primary_key=True),
    Column("analysis", Words, index=True),
    Column("sampled", Whole, index=True),
    Column("value", Number),
    Column("reported", Whole),
    Column("key", Words),
    Column("period", Whole),
    Column("text", Words),
    Column("withdrawn", Boolean),
    Column("known", Whole),
    Column("fate", Words),
    Column("expected", Number),
)

events = Table(
    "mts_events",
    metadata,
    Column("number", Whole, primary_key=True),
    Column("time", Whole, index=True),
    Column("target", Words),
    Column("kind", Words),
    Column("text", Words),
    Column("digest", Words, unique=True),
)

versions = Table(
    "mts_versions",
    metadata,
    Column("target", Words, primary_key=True),
    Column("number", Whole, primary_key=True),
    Column("time", Whole),
    Column("kind", Words),
    Column("file", Words),
    Column("step", Whole),
    Column("origin", Words),
    Column("anchor", Whole),
    Column("skips_until", Whole),
    Column("restores", Whole),
    Column("job_files", Words),
    Column("kept", Boolean),  # whether its file still is
)
