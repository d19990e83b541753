// Where a matvec finds its experts' weights.
// Expects: EXPERT_K, K

// A batch is one choice.
uvec3 chosen_expert(uvec3 at) { return uvec3(expert_of(at.x), at.yz); }

// A batch is a token, and K runs through its choices.
uvec3 chosen_in_turn(uvec3 at) {
    uint choice = at.x * K + at.z, k = take(choice, EXPERT_K);
    return uvec3(expert_of(choice), at.y, k);
}
