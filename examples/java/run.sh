#!/bin/sh
# Starts the service with options that favour a quick start over speed in a long run.
target=$(cd "$(dirname "$0")" && pwd -P)/target
exec java -XX:SharedArchiveFile="$target/shop.jsa" -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -jar "$target/shop.jar" "$@"
