"""The output directory: the cache, digests, the publisher, migrations and downloads."""
