# shellcheck shell=bash
# Stands in for stack.sh: sources the plugin for each "MODE PHASE" argument.
# What cannot be done without DevStack is printed instead.
set -o errexit -o nounset

function echo_summary { :; }
function define_plugin { :; }
function plugin_requires { :; }
function setup_develop { echo "setup_develop $*"; }
function stop_process { echo "stop_process $*"; }
function run_process { echo "run_process $*"; }
function enable_service { ENABLED_SERVICES+=,$1; }
function sudo { "$@"; }
function create_service_user { :; }
function get_or_create_service { :; }
function get_or_create_endpoint { echo "get_or_create_endpoint $*"; }
function write_uwsgi_config { printf '[uwsgi]\nmodule = %s\n' "$2" > "$1"; }
function remove_uwsgi_config { rm "$1"; }
function configure_keystone_authtoken_middleware {
    printf '[%s]\n%s\n' "${3:-keystone_authtoken}" "$SERVICE_ACCOUNT" >> "$1"
}
function is_service_enabled { [[ ,$ENABLED_SERVICES, == *,$1,* ]]; }
function is_plugin_enabled { [[ ,$DEVSTACK_PLUGINS, == *,$1,* ]]; }
function trueorfalse { echo "${!2:-$1}"; }
function iniget { sed -n "s/^$3 = //p" "$1"; }
function iniset { iniset_multiline "$@"; }

function iniset_multiline {
    local value
    sed -i "/^$3 = /d" "$1"
    for value in "${@:4}"; do
        printf '[%s]\n%s = %s\n' "$2" "$3" "$value" >> "$1"
    done
}

# shellcheck source=devstack/settings
source "$WATCHER_PREEMPTIBLE_DIR/devstack/settings"
for step in "$@"; do
    # shellcheck source=devstack/plugin.sh disable=SC2086
    source "$WATCHER_PREEMPTIBLE_DIR/devstack/plugin.sh" $step
done
