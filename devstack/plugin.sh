# shellcheck shell=bash
# DevStack sources this file with a mode and a phase.

# shellcheck source=devstack/lib/watcher-preemptible
source "$WATCHER_PREEMPTIBLE_DIR/devstack/lib/watcher-preemptible"

case "$1 ${2:-}" in
    "stack install")
        echo_summary "Installing watcher-preemptible"
        install_watcher_preemptible
        ;;
    "stack post-config")
        configure_watcher_preemptible_filter
        configure_watcher_preemptible_panel
        configure_watcher_preemptible_api
        ;;
    "stack extra")
        start_watcher_preemptible_scheduler
        start_watcher_preemptible_api
        create_watcher_preemptible_flavors
        ;;
    "stack test-config")
        create_watcher_preemptible_pool
        configure_watcher_preemptible_tempest
        ;;
    "unstack "*)
        stop_watcher_preemptible_api
        ;;
    "clean "*)
        cleanup_watcher_preemptible
        ;;
esac
