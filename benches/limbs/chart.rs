//! Draws docs/speed.svg: speed over GMP's against length.

use flagmir::Compiler;
use flagmir_testkit::limbs::Kernel;
use flagmir_testkit::outside::root;
use plotters::prelude::*;

use crate::compile;
use crate::race::race;

const LENGTHS: [usize; 19] = [4, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181, 256, 362, 512, 724, 1024, 2048, 4000];

pub fn draw(_: &Compiler) {
    let (compiler, path) = (Compiler::host().expect("the host is a target"), root().join("docs/speed.svg"));
    draw_for(&compiler, SVGBackend::new(&path, (760, 420))).expect("the chart can be written");
    println!("\nDrew {}", path.display());
}

fn draw_for(compiler: &Compiler, backend: SVGBackend) -> Result<(), Box<dyn std::error::Error>> {
    let page = backend.into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .caption(
            format!("Portable MIR at --cpu {}, beside GMP configured for the same CPU", compiler.target().cpu()),
            ("sans-serif", 18),
        )
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(48)
        .build_cartesian_2d((4u32..4096).log_scale().base(2.0), 0.5..4.5)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("limbs")
        .y_desc("speed over GMP's")
        .label_style(("sans-serif", 14))
        .draw()?;
    chart.draw_series(LineSeries::new([(4, 1.0), (4096, 1.0)], BLACK))?;
    let kernels = [Kernel::AddN, Kernel::Mul1, Kernel::AddMul1, Kernel::SubMul1, Kernel::Mul];
    let colours = [(0, 114, 178), (230, 159, 0), (0, 158, 115), (204, 121, 167), (213, 94, 0)];
    for (kernel, (red, green, blue)) in kernels.into_iter().zip(colours) {
        let (functions, style) =
            ([compile(compiler, kernel), kernel.gmp()], RGBColor(red, green, blue).stroke_width(2));
        let lengths = LENGTHS.into_iter().filter(|&n| kernel != Kernel::Mul || n <= 512);
        let points =
            lengths.map(|n| (n as u32, race(kernel, n, &functions))).map(|(n, cycles)| (n, cycles[1] / cycles[0]));
        let series = chart.draw_series(LineSeries::new(points, style))?;
        series.label(kernel.name()).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .background_style(WHITE)
        .label_font(("sans-serif", 14))
        .draw()?;
    Ok(page.present()?)
}
