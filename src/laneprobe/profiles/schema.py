"""The profile's format: an SQLite database. docs/profile-format.md describes each column."""

APPLICATION_ID = int.from_bytes(b"LnPr", "big")
FORMAT_VERSION = 1

TABLES = """
CREATE TABLE run (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE kernels (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, specialization TEXT NOT NULL,
    engine TEXT NOT NULL, architecture TEXT NOT NULL, cache_line_size INTEGER NOT NULL
);
CREATE TABLE sites (
    kernel INTEGER NOT NULL, number INTEGER NOT NULL, stack TEXT NOT NULL, shown INTEGER NOT NULL,
    approximate INTEGER NOT NULL, instruction TEXT NOT NULL, memory_space TEXT NOT NULL, access_type TEXT NOT NULL,
    bytes INTEGER NOT NULL, evidence TEXT, PRIMARY KEY (kernel, number)
);
CREATE TABLE gaps (
    kernel INTEGER NOT NULL, stack TEXT NOT NULL, shown INTEGER NOT NULL, approximate INTEGER NOT NULL,
    instruction TEXT NOT NULL, reason TEXT NOT NULL
);
CREATE TABLE dispatches (
    id INTEGER PRIMARY KEY, process INTEGER NOT NULL, kernel INTEGER NOT NULL, count INTEGER NOT NULL,
    grid_x INTEGER NOT NULL, grid_y INTEGER NOT NULL, grid_z INTEGER NOT NULL, submitted_ns INTEGER NOT NULL,
    start_ns INTEGER, end_ns INTEGER, tally INTEGER, note TEXT
);
CREATE TABLE memory_counts (
    tally INTEGER NOT NULL, site INTEGER NOT NULL, executions INTEGER NOT NULL, used INTEGER NOT NULL,
    ideal INTEGER NOT NULL, bytes_used INTEGER NOT NULL, misaligned INTEGER NOT NULL, PRIMARY KEY (tally, site)
) WITHOUT ROWID;
CREATE TABLE sources (file TEXT NOT NULL, line INTEGER NOT NULL, text TEXT NOT NULL, PRIMARY KEY (file, line));
"""
