//! A harness for tests against a real control plane.
