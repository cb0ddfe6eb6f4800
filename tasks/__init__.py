"""One Prefect task per step, and the store that they share. Internal: the public API is `mansu`."""
