"""`mansu revoke`, which removes fine-tuned memory and keeps the safety training that followed it."""
