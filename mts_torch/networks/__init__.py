"""Networks from windows of lags, (rows, lags, tags), to (rows,): two of our own, and the transfer for any."""
