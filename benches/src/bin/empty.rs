//! The floor of any command.

fn main() {}
