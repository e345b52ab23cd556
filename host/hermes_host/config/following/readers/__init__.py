"""One reader for each client, which `table` lists, with the parts that only one of them needs."""
