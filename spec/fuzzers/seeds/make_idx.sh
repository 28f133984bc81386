#!/usr/bin/env bash
# Writes the seeds of the IDX target, whose specs make their files as they run.
set -euo pipefail
cd "$(dirname "$0")"
printf '\0\0\x08\x02\0\0\0\x02\0\0\0\x03abcdef' >bytes.idx
printf '\0\0\x0b\x01\0\0\0\x02\xff\xfe\x01\x02' >shorts.idx
printf '\0\0\x0e\x00\x3f\xf8\0\0\0\0\0\0' >scalar.idx
gzip --no-name <bytes.idx >bytes.idx.gz
