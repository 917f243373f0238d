//! Goodput against load for one cell, as SVG.

use crate::cell::{CAP_QUEUE_TIMEOUT, Cell};
use crate::score::{Score, best_cap, score, ungated};

const LOADS: [f64; 10] = [0.25, 0.5, 0.7, 0.8, 0.9, 1.0, 1.15, 1.33, 1.66, 2.0];
const HIGHEST_GOODPUT: f64 = 1.25;

pub fn goodput(cell: &Cell) -> String {
    let (cap, _) = best_cap(|seed| cell.chat(1.33, seed), |score| score.requests_within);
    let capped = |cap: u32| {
        move |load| score(|seed| cell.chat(load, seed).with_fixed_cap(Some(cap), CAP_QUEUE_TIMEOUT))
    };
    let mut parts = vec![axes(&cell.name)];
    parts.push(line("tokenweir, untuned", "#0072b2", 0.0, |load| score(|seed| cell.chat(load, seed))));
    parts.push(line(&format!("best cap ({cap})"), "#b87400", 1.0, capped(cap)));
    parts.push(line(&format!("half that cap ({})", cap / 2), "#a8508a", 2.0, capped(cap / 2)));
    parts.push(line("no gate", "#555555", 3.0, |load| ungated(|seed| cell.chat(load, seed))));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 720 380\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"720\" height=\"380\" fill=\"white\"/>\n{}\n</svg>\n",
        parts.join("\n")
    )
}

fn x(load: f64) -> f64 {
    60.0 + 240.0 * load
}

fn y(goodput: f64) -> f64 {
    330.0 - 280.0 * goodput / HIGHEST_GOODPUT
}

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{words}</text>")
}

fn axes(name: &str) -> String {
    let title = format!("Requests a second within objective, as a share of capacity (simulated: {name})");
    let mut parts = vec![
        text(60.0, 24.0, "start", "black", &title),
        text(x(1.0), 372.0, "middle", "black", "Offered load"),
    ];
    for level in [0.0, 0.25, 0.5, 0.75, 1.0, 1.25] {
        parts.push(format!("<path d=\"M{} {:.0}H{}\" stroke=\"#ddd\"/>", x(0.0), y(level), x(2.0)));
        parts.push(text(52.0, y(level) + 4.0, "end", "black", &format!("{}%", 100.0 * level)));
    }
    parts.extend(
        [0.0, 0.5, 1.0, 1.5, 2.0].map(|load| text(x(load), 350.0, "middle", "black", &format!("{load}x"))),
    );
    parts.join("\n")
}

fn line(label: &str, colour: &str, row: f64, score: impl Fn(f64) -> Score) -> String {
    let points = LOADS.map(|load| format!("{:.1},{:.1}", x(load), y(load * score(load).requests_within)));
    let stroke = format!("fill=\"none\" stroke=\"{colour}\" stroke-width=\"2.5\"");
    let legend_y = 90.0 + 24.0 * row;
    format!(
        "<polyline points=\"{}\" {stroke}/>\n<path d=\"M552 {}h18\" {stroke}/>\n{}",
        points.join(" "),
        legend_y - 4.0,
        text(576.0, legend_y, "start", colour, label)
    )
}
