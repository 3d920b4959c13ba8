-- Rows are stored in rowid order, so inserts append. The secondary indexes contain only keys.
CREATE TABLE items (
    part TEXT NOT NULL,
    sort TEXT NOT NULL,
    version INTEGER NOT NULL,
    format INTEGER NOT NULL,
    expires INTEGER,
    wake_part TEXT, wake_sort TEXT,
    state_part TEXT, state_sort TEXT,
    rule_part TEXT, rule_sort TEXT,
    ticket_part TEXT, ticket_sort TEXT,
    body BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX items_key ON items (part, sort);
CREATE INDEX items_expires ON items (expires) WHERE expires IS NOT NULL;
CREATE INDEX items_wake ON items (wake_part, wake_sort) WHERE wake_part IS NOT NULL;
CREATE INDEX items_state ON items (state_part, state_sort) WHERE state_part IS NOT NULL;
CREATE INDEX items_rule ON items (rule_part, rule_sort) WHERE rule_part IS NOT NULL;
CREATE INDEX items_ticket ON items (ticket_part, ticket_sort) WHERE ticket_part IS NOT NULL;

CREATE TABLE counters (
    part TEXT NOT NULL,
    sort TEXT NOT NULL,
    total INTEGER NOT NULL,
    expires INTEGER,
    UNIQUE (part, sort)
) STRICT;

CREATE TABLE blobs (
    name TEXT NOT NULL UNIQUE,
    expires INTEGER NOT NULL,
    bytes BLOB NOT NULL
) STRICT;
CREATE INDEX blobs_expires ON blobs (expires);

PRAGMA user_version = 1;
