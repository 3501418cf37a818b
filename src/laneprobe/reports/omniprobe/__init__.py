"""Reports in the layouts of AMD's Omniprobe, for the scripts that read those. The numbers are the profile's own."""
