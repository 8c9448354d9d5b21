package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// flawedFirstContext is FLAWED, do not copy it. The shared load runs under the first caller's
// context, so if that shopper leaves, everyone who waits for the load fails.
func (s *shop) flawedFirstContext(ctx context.Context, id int64) ([]byte, error) {
	if product, err := s.look(ctx, id); !errors.Is(err, redis.Nil) {
		return product, err
	}
	product, err, _ := s.flights.Do(productKey(id), func() (any, error) {
		return s.naive(ctx, id)
	})
	return product.([]byte), err
}

// flawedReadOnce is FLAWED, do not copy it. A waiter sleeps, reads the cache once and returns
// what it finds. If the load is not over by then, it says that the product does not exist.
func (s *shop) flawedReadOnce(ctx context.Context, id int64) ([]byte, error) {
	if product, err := s.look(ctx, id); !errors.Is(err, redis.Nil) {
		return product, err
	}
	unlock, err := s.tryLock(ctx, id)
	if err != nil {
		return nil, err
	}
	if unlock != nil {
		defer unlock()
		return s.naive(ctx, id)
	}
	time.Sleep(pause)
	product, err := s.look(ctx, id)
	if errors.Is(err, redis.Nil) {
		return nil, errNotFound
	}
	return product, err
}
