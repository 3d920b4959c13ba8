CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    sender TEXT NOT NULL,
    visible_at INTEGER NOT NULL,
    -- The uncompressed size of the body.
    size INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;

PRAGMA user_version = 1;
