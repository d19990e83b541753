// Fails the run if the kernel stores a finite value that is too large for f16.
//
// Each thread keeps the largest magnitude that it has stored, and looks at that once, when the kernel has ended.
// A test beside each store would put branches into every epilogue.
// Expects: OVERFLOW_STATUS

float largest_stored = 0.0;

void watch(float value) { largest_stored = max(largest_stored, abs(value)); }

void kernel_main();

void main() {
    kernel_main();
    // Halfway from 65,504 to the next power of two. An infinity was one before it was rounded.
    if (largest_stored >= 65520.0 && is_finite(largest_stored)) report(OVERFLOW_STATUS);
}

#define main kernel_main
