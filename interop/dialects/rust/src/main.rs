//! Prints a name and a request in hex on each line.

use rmp_serde::{encode::Error, to_vec, to_vec_named};
use serde::Serialize;
use serde_bytes::Bytes;

#[derive(Serialize)]
struct Tensor<Data> {
    dtype: &'static str,
    shape: [usize; 2],
    data: Data,
}

#[derive(Serialize)]
struct Request<Data> {
    op: &'static str,
    inputs: [Tensor<Data>; 1],
    dimensions: [i32; 1],
    keep_dims: Option<bool>,
}

fn sum<Data>(data: Data) -> Request<Data> {
    let inputs = [Tensor { dtype: "float32", shape: [2, 3], data }];
    Request { op: "sum", inputs, dimensions: [1], keep_dims: None }
}

fn main() -> Result<(), Error> {
    let values = [0.0_f32, 1.5, 2.0, 3.0, 0.0, 5.0];
    let raw: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    for (name, body) in [
        ("serde_bytes", to_vec_named(&sum(Bytes::new(&raw)))?),
        ("float_vec", to_vec_named(&sum(values.to_vec()))?),
        ("byte_vec", to_vec_named(&sum(&raw))?),
        ("to_vec", to_vec(&sum(Bytes::new(&raw)))?),
    ] {
        println!("{name} {}", body.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    }
    Ok(())
}
