mod alerts;
mod eta;
mod simulation;
mod world;
