"""The diagnosis: from a site's sample to its pattern, whether the cache absorbs it, and what to change."""
