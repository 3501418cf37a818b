"""The profile's format: an SQLite database. docs/profile-format.md describes each column."""

APPLICATION_ID = int.from_bytes(b"LnPr", "big")
FORMAT_VERSION = 4
ADDED_IN = {
    "faults": 2,
    "ranges": 3,
    "range_paths": 3,
    "dispatch_ranges": 3,
    "samples": 3,
    "trails": 3,
    "makers": 3,
    "diagnoses": 3,
    "other_trails": 4,
    "tiles": 4,
    "shapes": 4,
    "dispatch_shapes": 4,
    "measurements": 4,
    "kernel_records": 4,
    "analyses": 4,
    "library_kernels": 4,
    "host_faults": 4,
    "check_sets": 4,
    "dispatch_checks": 4,
    "host_checks": 4,
}
"""The first format with each table that format 1 lacks."""
COLUMNS_ADDED_IN = {"pages": {"bytes_read": 4, "bytes_written": 4}, "sites": {"may_differ": 4}}
"""The same for the columns that came after their tables. In earlier formats they read as null."""
BY_DISPATCH = (
    *("pages", "tensors", "block_visits", "unit_loads"),
    *("faults", "dispatch_checks", "measurements", "dispatch_shapes"),
)
"""The built-in analyzers' tables whose first column is `dispatch`."""
BY_SITE = ("samples", "trails", "other_trails", "makers", "tiles", "diagnoses", "kernel_records")
"""The tables that start with `kernel` and a key, mostly `site`. A later row of a shard replaces an earlier one."""

TABLES = """
CREATE TABLE run (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE kernels (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, specialization TEXT NOT NULL,
    engine TEXT NOT NULL, architecture TEXT NOT NULL, cache_line_size INTEGER NOT NULL, origin TEXT
);
CREATE TABLE sites (
    kernel INTEGER NOT NULL, number INTEGER NOT NULL, stack TEXT NOT NULL, shown INTEGER NOT NULL,
    approximate INTEGER NOT NULL, instruction TEXT NOT NULL, memory_space TEXT NOT NULL, access_type TEXT NOT NULL,
    bytes INTEGER NOT NULL, evidence TEXT, second_offset INTEGER, may_differ TEXT, PRIMARY KEY (kernel, number)
);
CREATE TABLE gaps (
    kernel INTEGER NOT NULL, stack TEXT NOT NULL, shown INTEGER NOT NULL, approximate INTEGER NOT NULL,
    instruction TEXT NOT NULL, reason TEXT NOT NULL
);
CREATE TABLE dispatches (
    id INTEGER PRIMARY KEY, process INTEGER NOT NULL, kernel INTEGER NOT NULL, count INTEGER NOT NULL,
    grid_x INTEGER NOT NULL, grid_y INTEGER NOT NULL, grid_z INTEGER NOT NULL, submitted_ns INTEGER NOT NULL,
    start_ns INTEGER, end_ns INTEGER, analyzers TEXT, tally INTEGER, note TEXT, rank INTEGER
);
CREATE TABLE ranges (
    process INTEGER NOT NULL, rank INTEGER, thread INTEGER NOT NULL, kind TEXT NOT NULL, label TEXT NOT NULL,
    start_ns INTEGER NOT NULL, end_ns INTEGER
);
CREATE TABLE range_paths (id INTEGER PRIMARY KEY, labels TEXT NOT NULL);
CREATE TABLE dispatch_ranges (dispatch INTEGER PRIMARY KEY, path INTEGER NOT NULL);
CREATE TABLE memory_counts (
    tally INTEGER NOT NULL, site INTEGER NOT NULL, executions INTEGER NOT NULL, used INTEGER NOT NULL,
    ideal INTEGER NOT NULL, bytes_used INTEGER NOT NULL, misaligned INTEGER NOT NULL, PRIMARY KEY (tally, site)
) WITHOUT ROWID;
CREATE TABLE samples (
    kernel INTEGER NOT NULL, site INTEGER NOT NULL, addresses TEXT NOT NULL, used INTEGER NOT NULL,
    ideal INTEGER NOT NULL, tensor TEXT, tensor_start INTEGER, PRIMARY KEY (kernel, site)
);
CREATE TABLE trails (
    kernel INTEGER NOT NULL, site INTEGER NOT NULL, executions TEXT NOT NULL, PRIMARY KEY (kernel, site)
);
CREATE TABLE other_trails (
    kernel INTEGER NOT NULL, site INTEGER NOT NULL, executions TEXT NOT NULL, PRIMARY KEY (kernel, site)
);
CREATE TABLE tiles (
    kernel INTEGER NOT NULL, site INTEGER NOT NULL, shape TEXT NOT NULL, element_bytes INTEGER NOT NULL,
    lane_axis INTEGER, PRIMARY KEY (kernel, site)
);
CREATE TABLE makers (kernel INTEGER NOT NULL, site INTEGER NOT NULL, made_by TEXT NOT NULL, PRIMARY KEY (kernel, site));
CREATE TABLE diagnoses (
    kernel INTEGER NOT NULL, site INTEGER NOT NULL, facts TEXT NOT NULL, PRIMARY KEY (kernel, site)
);
CREATE TABLE pages (
    dispatch INTEGER NOT NULL, start INTEGER NOT NULL, size INTEGER NOT NULL, tensor INTEGER, reads INTEGER NOT NULL,
    writes INTEGER NOT NULL, atomics INTEGER NOT NULL, bytes_read INTEGER, bytes_written INTEGER
);
CREATE INDEX pages_by_dispatch ON pages (dispatch);
CREATE TABLE tensors (
    dispatch INTEGER NOT NULL, number INTEGER NOT NULL, name TEXT NOT NULL, start INTEGER NOT NULL,
    size INTEGER NOT NULL, bytes_read INTEGER NOT NULL, bytes_written INTEGER NOT NULL, distinct_read INTEGER NOT NULL,
    distinct_written INTEGER NOT NULL, touched INTEGER NOT NULL, PRIMARY KEY (dispatch, number)
) WITHOUT ROWID;
CREATE TABLE blocks (
    kernel INTEGER NOT NULL, number INTEGER NOT NULL, lines TEXT NOT NULL, instructions INTEGER NOT NULL,
    PRIMARY KEY (kernel, number)
) WITHOUT ROWID;
CREATE TABLE block_visits (
    dispatch INTEGER NOT NULL, block INTEGER NOT NULL, visits INTEGER NOT NULL, lanes INTEGER NOT NULL,
    duration INTEGER NOT NULL, shortest INTEGER NOT NULL, longest INTEGER NOT NULL, histogram TEXT NOT NULL,
    PRIMARY KEY (dispatch, block)
) WITHOUT ROWID;
CREATE TABLE unit_loads (
    dispatch INTEGER NOT NULL, unit INTEGER NOT NULL, visits INTEGER NOT NULL, duration INTEGER NOT NULL,
    PRIMARY KEY (dispatch, unit)
) WITHOUT ROWID;
CREATE TABLE faults (
    dispatch INTEGER NOT NULL, number INTEGER NOT NULL, stack TEXT NOT NULL, shown INTEGER NOT NULL,
    approximate INTEGER NOT NULL, kind TEXT NOT NULL, count INTEGER NOT NULL, memory_space TEXT, argument TEXT,
    operation TEXT, loaded_from TEXT, writer_dispatch INTEGER, facts TEXT NOT NULL, PRIMARY KEY (dispatch, number)
);
CREATE TABLE host_faults (
    process INTEGER NOT NULL, rank INTEGER, time_ns INTEGER NOT NULL, name TEXT NOT NULL, ranges TEXT NOT NULL,
    stack TEXT NOT NULL, shown INTEGER NOT NULL, approximate INTEGER NOT NULL, kind TEXT NOT NULL,
    count INTEGER NOT NULL, memory_space TEXT, argument TEXT, operation TEXT, loaded_from TEXT,
    writer_dispatch INTEGER, facts TEXT NOT NULL
);
CREATE TABLE check_sets (id INTEGER PRIMARY KEY, checks TEXT NOT NULL);
CREATE TABLE dispatch_checks (dispatch INTEGER PRIMARY KEY, check_set INTEGER NOT NULL);
CREATE TABLE host_checks (process INTEGER NOT NULL, checks TEXT NOT NULL);
CREATE TABLE trace (
    id INTEGER PRIMARY KEY, first_dispatch INTEGER NOT NULL, last_dispatch INTEGER NOT NULL, accesses INTEGER NOT NULL,
    entries INTEGER NOT NULL, addresses INTEGER NOT NULL, parquet BLOB NOT NULL
);
CREATE TABLE results (
    dispatch INTEGER NOT NULL, analyzer TEXT NOT NULL, rows TEXT NOT NULL, PRIMARY KEY (dispatch, analyzer)
) WITHOUT ROWID;
CREATE TABLE other_kernels (
    process INTEGER NOT NULL, name TEXT NOT NULL, launches INTEGER NOT NULL, is_complete INTEGER NOT NULL
);
CREATE TABLE shapes (id INTEGER PRIMARY KEY, kernel INTEGER NOT NULL, facts TEXT NOT NULL);
CREATE TABLE dispatch_shapes (dispatch INTEGER PRIMARY KEY, shape INTEGER NOT NULL, is_similar INTEGER NOT NULL);
CREATE TABLE measurements (
    dispatch INTEGER NOT NULL, kind TEXT NOT NULL, facts TEXT NOT NULL, PRIMARY KEY (dispatch, kind)
);
CREATE TABLE kernel_records (
    kernel INTEGER NOT NULL, kind TEXT NOT NULL, facts TEXT NOT NULL, PRIMARY KEY (kernel, kind)
);
CREATE TABLE analyses (shape INTEGER PRIMARY KEY, facts TEXT NOT NULL);
CREATE TABLE library_kernels (process INTEGER NOT NULL, facts TEXT NOT NULL);
CREATE TABLE sources (file TEXT NOT NULL, line INTEGER NOT NULL, text TEXT NOT NULL, PRIMARY KEY (file, line));
"""
