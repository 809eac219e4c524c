"""What every layer shares: types, notices, limits, threads and safe writing."""
