// The expert that a row has chosen. One that is out of range fails the run, and stands for the first.
// Expects: EXPERTS, STATUS

uint expert_of(uint choice) {
    int index[1];
    load_index(uvec3(0, 0, choice), index);
    if (uint(index[0]) >= EXPERTS) report(STATUS);
    return uint(index[0]) < EXPERTS ? index[0] : 0;
}
