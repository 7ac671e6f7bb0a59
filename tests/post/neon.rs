//! The NEON loops beside their scalar forms, as llvm-mca models them. `--nocapture` shows the figures.

#[allow(dead_code, reason = "the AArch64 benchmark uses the rest")]
#[path = "../../benches/aarch64/model.rs"]
mod model;

use flagmir::frontends::post;
use flagmir::{Compiler, Format};
use flagmir_testkit::outside::root;
use model::{CORES, Loop};

fn products(this: &Loop) -> usize {
    this.0.iter().filter(|line| line.starts_with("fmul")).map(|line| 1 + usize::from(line.contains(".2d"))).sum()
}

#[test]
fn vector_loops_beat_scalar_ones() {
    let vector = Compiler::new("aarch64-unknown-linux-gnu", None).unwrap();
    let mut scalar = vector.clone();
    scalar.pipeline.disable("vectorise").unwrap();
    let module = post::read(&root().join("bench-kernels/post/kernels.py"), &[], &**vector.target()).unwrap().module;
    let texts = [vector, scalar]
        .map(|compiler| String::from_utf8(compiler.emit(module.clone(), Format::Assembly).unwrap()).unwrap());
    for (name, transposes) in [("square", false), ("dot", true), ("norm", true), ("matmul", false)] {
        // The loop that does most each time round, among those that arrays in C order can reach.
        let main_loop = |text: &str, is_vector: bool| {
            let code = text.split_once(&format!("{name}_ufunc_loop:")).unwrap().1.split(".size").next().unwrap();
            let shuffles =
                |this: &Loop| this.0.iter().any(|line| ["trn", "zip", "uzp"].iter().any(|name| line.starts_with(name)));
            Loop::all_in(code)
                .into_iter()
                .filter(|this| shuffles(this) == (is_vector && transposes))
                .max_by_key(products)
                .expect(name)
        };
        let loops = [main_loop(&texts[0], true), main_loop(&texts[1], false)];
        for core in CORES {
            let [vector, scalar] = loops.each_ref().map(|this| this.cycles(core) / products(this) as f64);
            println!("{name} on {core}: {vector:.2} cycles a product, against {scalar:.2}");
            assert!(vector < scalar, "{}", loops[0].0.join("\n"));
        }
    }
}
