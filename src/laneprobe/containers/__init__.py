"""Docker and Apptainer images: a toolchain layer, which is slow to build and seldom changes, under laneprobe itself."""
