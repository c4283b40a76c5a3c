//! Runs a model on the GPU that you name, on inputs of zeros: `cargo run --release --example run_model MODEL ORDINAL`
#![forbid(unsafe_code)]

use std::error::Error;

use devbound::{DType, Gpu, Program, Stream, Tensor};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, ordinal] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a .pte or a .pt2, and a GPU's ordinal".into());
    };
    let gpu = Gpu::open(ordinal.parse()?)?;
    let (program, stream) = (Program::load(&gpu, path)?, Stream::new(&gpu)?);

    let (described, mut inputs) = (program.inputs()?, Vec::new());
    for (input, shape) in described.iter().zip(program.input_shapes(&vec![None; described.len()])?) {
        let tensor = Tensor::new(&stream, input.dtype, &shape)?;
        tensor.buffer().fill(0)?;
        inputs.push(tensor);
    }

    let outputs = program.run(&Vec::from_iter(inputs.iter().map(Tensor::view)), &stream)?;
    for (index, output) in outputs.iter().enumerate() {
        match output {
            Some(output) if output.dtype() == DType::Float32 => {
                let values = output.to_vec::<f32>()?;
                println!("output {index}: float32 {:?}, from {:?}", output.shape(), &values[..values.len().min(4)]);
            }
            Some(output) => println!("output {index}: {} {:?}", output.dtype(), output.shape()),
            None => println!("output {index}: None"),
        }
    }
    Ok(stream.synchronize()?)
}
