"""The names that a profile holds: of the built-in analyzers, of keys in its table `run`, and of flags."""

PERFORMANCE = "Performance"
MEMORY_ANALYSIS = "MemoryAnalysis"
HEATMAP = "Heatmap"
BLOCK_ANALYSIS = "BasicBlockAnalysis"
ADDRESS_LOGGER = "AddressLogger"
BLOCK_LOGGER = "BasicBlockLogger"
SANITIZE = "Sanitize"
DISPATCH_TIMING = "DispatchTiming"
"""What reports call a run with no analyzer."""

EMULATOR = "emulator"
"""The engine that needs no GPU."""
TRIAL = "autotune_round"
"""The key in a kernel's specialization that marks a trial of a configuration."""
AUTOTUNE_FLAG = "--autotune"
"""Among a run's filters when Sanitize was told to check only the winners."""
AUTOTUNED = "autotuned"
"""The key of the table `run` that lists the kernels with configurations which were not compared."""
CHANGED_SOURCES = "changed_sources"
"""The key of the table `run` that lists the files which changed after their kernels were built."""
TIMING_NOTES = "timing_notes"
"""The key of the table `run` that lists what Performance's times lack, as clauses."""
TARGETS = "targets"
"""The key of the table `run` that gives the vendor and the wave size of each architecture."""
EMULATED_CARD = "LANEPROBE_EMULATED_CARD"
"""Among a run's filters when the emulator posed as its GPU."""
SAMPLE_FLAG = "--sample-blocks"
"""Among a profile's filters, it means that counts are estimates."""
EARLIER_GRAPH = "a CUDA graph that was captured before the block"
"""Among the other kernels of a `laneprobe.profile` block, it may hide any kernel."""

SCOPE_FLAG = "--instrumentation-scope"
NARROWING_FLAGS = (SCOPE_FLAG, "--filter-x", "--filter-y", "--filter-z")
"""The filters that leave a part of a measured launch out."""

COUNTERS = (MEMORY_ANALYSIS, HEATMAP, BLOCK_ANALYSIS)
LOGGERS = (ADDRESS_LOGGER, BLOCK_LOGGER)
WITH_FINDINGS = (PERFORMANCE, MEMORY_ANALYSIS, SANITIZE)
"""The analyzers that `diff`, `check` and SARIF read."""
ANY_WITH_FINDINGS = f"{PERFORMANCE}, {MEMORY_ANALYSIS} or {SANITIZE}"
BUILT_IN = (PERFORMANCE, *COUNTERS, *LOGGERS, SANITIZE)


AUTOTUNE_CHOICES = ("winner", "all")
REPORT_FORMATS = ("text", "csv", "json", "html", "perfetto", "sarif", "parquet")
