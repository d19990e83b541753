# What the stages share. They run in the root of the checkout.
set -euo pipefail
tools=${XDG_CACHE_HOME:-$HOME/.cache}/graphrun-build

# Makes target/debug/graphrun and an example. With an example, cargo builds the library as it does for the tests.
build() {
    cargo build --quiet --locked --features ndarray --bin graphrun --example frame_loop
}
graphrun=target/debug/graphrun

# Shows all but the cases that pass. A refusal is no failure, so those that are expected are listed.
selftest() {
    local report
    # Its kernels would push all others out of the usual cache.
    report=$(GRAPHRUN_CACHE_DIR=$tools/kernels GRAPHRUN_CACHE_MIB=1024 "$graphrun" selftest "$@" |
        grep -v '^OK' | sed 's/^not supported *//') || { echo "$report"; return 1; }
    echo "selftest $*: $(tail -n 1 <<<"$report")"
    if head -n -2 <<<"$report" | grep -vxFf tests/selftest-refusals.txt; then
        echo "selftest refused the cases above, which tests/selftest-refusals.txt does not list" >&2
        return 1
    fi
}

# Prints the device's profile as that of a GPU, so that it is given a GPU's kernels, with the register budget $1.
as_gpu() {
    "$graphrun" devices --dump | sed "s/is_cpu: true/is_cpu: false/; s/register_budget: None/register_budget: $1/"
}

# Debian's lavapipe has no cooperative matrices. conda-forge's has the KHR kind, and needs newer layers.
lavapipe=$tools/lavapipe
lavapipe_driver=$lavapipe/share/vulkan/icd.d/lvp_icd.$(uname -m).json
install_lavapipe() (
    # Stages that run side by side may both want it.
    exec 9>"$lavapipe.lock"
    flock 9
    [ -f "$lavapipe_driver" ] ||
        micromamba create --yes --quiet --prefix "$lavapipe" --channel conda-forge 'mesa-lavapipe>=26' vulkan-validation-layers
)
with_matrices() {
    VK_DRIVER_FILES=$lavapipe_driver VK_LAYER_PATH=$lavapipe/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=$lavapipe/lib "$@"
}
