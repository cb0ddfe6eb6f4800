"""The artifact store, and the records, leases, snapshots and sweep tables that it holds. It needs no torch."""
