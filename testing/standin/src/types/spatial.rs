//! `geometry` and `geography`, between well-known text and their stored form (MS-SSCLRT, version 1).

use super::Kind;
use crate::error::Result;

const NAMES: [&str; 7] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"];
const POINT: u8 = 1;
const LINE: u8 = 2;
const POLYGON: u8 = 3;
const COLLECTION: u8 = 7;
const VALID: u8 = 4;
const SINGLE_POINT: u8 = 8;
const SINGLE_SEGMENT: u8 = 16;

#[derive(Default)]
struct Drawing {
    /// X, Y, Z and M; a missing one is NaN.
    points: Vec<[f64; 4]>,
    /// Attribute and first point.
    figures: Vec<(u8, i32)>,
    /// Parent, first figure and type.
    shapes: Vec<(i32, i32, u8)>,
}

fn eat(text: &mut &str, prefix: &str) -> bool {
    text.trim_start().strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

/// Geography stores latitude first.
fn axes(kind: Kind) -> [usize; 2] {
    if kind == Kind::Geography { [1, 0] } else { [0, 1] }
}

impl Drawing {
    fn read_figure(&mut self, text: &mut &str, attribute: u8) -> Option<()> {
        eat(text, "(").then_some(())?;
        let (inside, rest) = text.split_once(')')?;
        self.figures.push((attribute, self.points.len() as i32));
        for point in inside.split(',') {
            let mut numbers = point.split_whitespace().map(|number| number.parse().unwrap_or(f64::NAN));
            let point: [f64; 4] = std::array::from_fn(|_| numbers.next().unwrap_or(f64::NAN));
            (point[0].is_finite() && point[1].is_finite()).then(|| self.points.push(point))?;
        }
        *text = rest;
        Some(())
    }

    fn read_shape(&mut self, text: &mut &str, parent: i32, kind: Option<u8>) -> Option<()> {
        let kind = kind.or_else(|| NAMES.iter().position(|name| eat(text, name)).map(|at| at as u8 + 1))?;
        let (own, empty) = (self.shapes.len() as i32, eat(text, "EMPTY"));
        self.shapes.push((parent, if empty { -1 } else { self.figures.len() as i32 }, kind));
        if empty {
            return Some(());
        }
        if kind <= LINE {
            return self.read_figure(text, 1);
        }
        eat(text, "(").then_some(())?;
        for part in 0.. {
            match kind {
                POLYGON => self.read_figure(text, if part == 0 { 2 } else { 0 })?,
                _ => self.read_shape(text, own, (kind != COLLECTION).then(|| kind - 3))?,
            }
            if !eat(text, ",") {
                break;
            }
        }
        eat(text, ")").then_some(())
    }

    fn from_bytes(bytes: &[u8], kind: Kind) -> Option<Self> {
        let (flags, mut rest) = (*bytes.get(5)?, bytes.get(6..)?);
        let int = |rest: &mut &[u8]| Some(i32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?));
        let float = |rest: &mut &[u8]| Some(f64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
        let short = (flags & (SINGLE_POINT | SINGLE_SEGMENT)) >> 3;
        let mut drawing = Self::default();
        for _ in 0..if short > 0 { short.into() } else { int(&mut rest)? } {
            let pair = [float(&mut rest)?, float(&mut rest)?];
            drawing.points.push([pair[axes(kind)[0]], pair[axes(kind)[1]], f64::NAN, f64::NAN]);
        }
        for axis in [2, 3].into_iter().filter(|axis| flags & (*axis as u8 - 1) != 0) {
            for point in &mut drawing.points {
                point[axis] = float(&mut rest)?;
            }
        }
        if short > 0 {
            return Some(Self { figures: vec![(1, 0)], shapes: vec![(-1, 0, short)], ..drawing });
        }
        for _ in 0..int(&mut rest)? {
            drawing.figures.push((*rest.split_off_first()?, int(&mut rest)?));
        }
        for _ in 0..int(&mut rest)? {
            drawing.shapes.push((int(&mut rest)?, int(&mut rest)?, *rest.split_off_first()?));
        }
        Some(drawing)
    }

    fn write_figure(&self, figure: usize, dimensions: usize) -> Option<String> {
        let end = self.figures.get(figure + 1).map_or(self.points.len(), |next| next.1 as usize);
        let point = |point: &[f64; 4]| {
            let numbers: Vec<_> = point[..dimensions].iter().map(f64::to_string).collect();
            numbers.join(" ").trim_end_matches(" NaN").replace("NaN", "NULL")
        };
        let points: Vec<_> = self.points.get(self.figures.get(figure)?.1 as usize..end)?.iter().map(point).collect();
        Some(format!("({})", points.join(", ")))
    }

    fn write_shape(&self, shape: usize, named: bool, dimensions: usize) -> Option<String> {
        let (_, first, kind) = *self.shapes.get(shape)?;
        let later = || self.shapes.iter().enumerate().skip(shape + 1);
        let list = |parts: Option<Vec<String>>| Some(format!("({})", parts?.join(", ")));
        let body = match kind {
            _ if first < 0 => "EMPTY".to_owned(),
            POINT | LINE => self.write_figure(first as usize, dimensions)?,
            POLYGON => {
                let end = later().find(|next| next.1.1 >= 0).map_or(self.figures.len(), |next| next.1.1 as usize);
                list((first as usize..end).map(|figure| self.write_figure(figure, dimensions)).collect())?
            }
            _ => {
                let children = later().filter(|child| child.1.0 == shape as i32);
                list(children.map(|child| self.write_shape(child.0, kind == COLLECTION, dimensions)).collect())?
            }
        };
        Some(if named { format!("{} {body}", NAMES.get(usize::from(kind).checked_sub(1)?)?) } else { body })
    }
}

pub fn parse(text: &str, srid: i32, kind: Kind) -> Result<Vec<u8>> {
    let (upper, mut drawing) = (text.to_uppercase(), Drawing::default());
    let mut rest = upper.as_str();
    let valid = drawing.read_shape(&mut rest, -1, None).is_some() && rest.trim().is_empty();
    ensure!(valid, 6522, "24114: The well-known text (WKT) input '{text}' is not valid.");
    let Drawing { points, figures, shapes } = drawing;
    let has = |axis: usize| points.iter().any(|point| !point[axis].is_nan());
    let short = match (shapes[0].2, points.len()) {
        (POINT, 1) => SINGLE_POINT,
        (LINE, 2) => SINGLE_SEGMENT,
        _ => 0,
    };
    let mut bytes = srid.to_le_bytes().to_vec();
    bytes.extend([1, VALID | short | u8::from(has(2)) | u8::from(has(3)) << 1]);
    if short == 0 {
        bytes.extend((points.len() as i32).to_le_bytes());
    }
    bytes.extend(points.iter().flat_map(|point| axes(kind).map(|axis| point[axis])).flat_map(f64::to_le_bytes));
    for axis in [2, 3].into_iter().filter(|axis| has(*axis)) {
        bytes.extend(points.iter().flat_map(|point| point[axis].to_le_bytes()));
    }
    if short == 0 {
        bytes.extend((figures.len() as i32).to_le_bytes());
        for (attribute, first) in figures {
            bytes.push(attribute);
            bytes.extend(first.to_le_bytes());
        }
        bytes.extend((shapes.len() as i32).to_le_bytes());
        for (parent, first, kind) in shapes {
            bytes.extend([parent, first].into_iter().flat_map(i32::to_le_bytes).chain([kind]));
        }
    }
    Ok(bytes)
}

pub fn text(bytes: &[u8], kind: Kind, with_z_and_m: bool) -> Result<String> {
    Drawing::from_bytes(bytes, kind)
        .and_then(|drawing| drawing.write_shape(0, true, if with_z_and_m { 4 } else { 2 }))
        .ok_or_else(|| error!(6522, "One of the identified items was in an invalid format."))
}
