"""The floor for writing: one bare RocksDB put for each row, of its text and its vector."""

import rocksdict

from .measuring import call_rate, folder_bytes, timed


def measure(data, folder, options):
    yield "about", "one put a row, uncompressed, in synced batches of 10,000; then a flush"
    synced, settings = rocksdict.WriteOptions(), rocksdict.Options(raw_mode=True)
    synced.sync = True
    settings.set_compression_type(rocksdict.DBCompressionType.none())

    def value(row):
        return data.texts[row].encode() + data.vectors[row].tobytes()

    with rocksdict.Rdict(str(folder), settings) as db:

        def load():
            for rows in data.batches():
                batch = rocksdict.WriteBatch(raw_mode=True)
                for row in range(rows.start, rows.stop):
                    batch.put(row.to_bytes(8), value(row))
                db.write(batch, synced)
            db.flush()

        yield "load_s", timed(load)
        yield "disk_bytes", folder_bytes(folder)
        yield "writes", call_rate(lambda n: db.put((data.rows + n).to_bytes(8), value(n % data.rows), synced))
