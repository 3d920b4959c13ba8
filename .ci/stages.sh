# Runs named stages and prints their durations. At most one stage runs in the background at a time.
# Sourced by a script with `set -e`, which ends at the first stage that fails.

work_directory=$(mktemp -d)
# A background stage can write here. The file is printed when the stage is awaited.
background_output=$work_directory/background-output
background_pid=

# Usage: run_stage NAME COMMAND...
run_stage() {
  local name=$1 start_seconds=$SECONDS
  shift
  echo "=== $name: started at $start_seconds s"
  "$@"
  echo "=== $name: passed in $((SECONDS - start_seconds)) s" | tee -a "$work_directory/durations"
}

# Usage: start_background_stage NAME COMMAND...
start_background_stage() {
  background_name=$1
  : >"$background_output"
  # Job control gives the stage its own process group, so that `clean_up` can terminate all of its processes.
  set -m
  run_stage "$@" </dev/null &
  background_pid=$!
  set +m
}

wait_for_background_stage() {
  local status=0
  wait "$background_pid" || status=$?
  background_pid=
  cat "$background_output"
  [ "$status" = 0 ] || echo "=== $background_name: failed with exit status $status" >&2
  return "$status"
}

clean_up() {
  local status=$?
  if [ -n "$background_pid" ]; then
    kill -- "-$background_pid" 2>/dev/null || true
    wait "$background_pid" 2>/dev/null || true
    cat "$background_output"
  fi
  cat "$work_directory/durations" 2>/dev/null || true
  echo "=== total: $SECONDS s, exit status $status"
  rm -rf "$work_directory"
}
trap clean_up EXIT
